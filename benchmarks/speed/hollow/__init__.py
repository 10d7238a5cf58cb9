"""A large fleet of hollow pods, as in Kubemark: real API objects without containers."""
