"""One run from its plan to its verdict, whoever supplies its trials."""
