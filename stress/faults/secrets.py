"""Fake secrets for leak detection. Each contains `CANARY`, so one search finds any of them."""

CANARY = "Pl4nted"
CONNECTION_STRING = f"postgres://shop:{CANARY}InAnAddress@db:5432/shop"
LOG_TEXT = f'{CONNECTION_STRING} Server=db;Password={CANARY} in ADO;Pooling=true {{"api_key": "{CANARY}InJson"}}'
MASKED_CONNECTION_STRING = "postgres://shop:[masked]@db"
LABELS = {"api-token": f"{CANARY}InALabel", "build": f"ghp_{CANARY}InALabelByItsShape"}
ANNOTATIONS = {
    "kubernetes.io/change-cause": f"kubectl set env DATABASE={CONNECTION_STRING}",
    "example.com/notes": f"{CANARY}InAnAnnotation",
}
ENVIRONMENT = {"DB_PASSWORD": f"{CANARY}InAVariable", "DB_URL": CONNECTION_STRING}
ALERT_LABELS = {"dsn": CONNECTION_STRING, "auth_token": f"{CANARY}InAnAlert"}
ALERT_ANNOTATIONS = {"summary": f"GET https://files/report?sig={CANARY}InASignedLink fails", "runbook": CANARY}
