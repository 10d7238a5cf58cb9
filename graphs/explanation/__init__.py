"""Model-written explanations of a verdict, and the verifier that checks them against the evidence."""
