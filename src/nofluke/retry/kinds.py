"""The kinds of fault, as they are stored in a trial's attempts."""

RATE_LIMIT = "rate_limit"
SERVER_ERROR = "server_error"
TIMEOUT = "timeout"
CONNECTION = "connection"
OTHER = "other"

AUTHENTICATION = "authentication"
QUOTA = "quota"
MISSING_KEY = "missing_key"
MISSING_MODEL = "missing_model"
CLIENT_SETUP = "client_setup"

# No retry mends these, and every other trial would meet them too.
STOP_THE_RUN = frozenset({AUTHENTICATION, QUOTA, MISSING_KEY, MISSING_MODEL, CLIENT_SETUP})
