"""Language model clients on LangChain. A provider's package is imported only when one of its models is loaded."""
