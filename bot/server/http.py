"""HTTP routes. Only the health checks and the metrics are unauthenticated."""

import structlog
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from bot.errors import StoreError
from bot.server.health import HealthChecker
from bot.server.webhooks import WebhookReceiver
from bot.telemetry.metrics import Telemetry

log = structlog.get_logger()


def build_http_app(receiver: WebhookReceiver, health: HealthChecker, telemetry: Telemetry) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.draining = False

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        # Alertmanager does not resend a rejected notification, so the rejection must be logged here.
        log.warning("request refused", path=request.url.path[:100], status=error.status_code, reason=error.detail)
        telemetry.requests_refused.labels(error.status_code).inc()
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.exception_handler(StoreError)
    async def handle_store_error(request: Request, error: StoreError) -> Response:
        return await handle_http_error(request, HTTPException(503, str(error), {"Retry-After": "5"}))

    for path in ("/webhooks/{source}", "/webhooks/{source}/"):
        # A Starlette route takes half the CPU time of a FastAPI route.
        app.add_route(path, receiver.handle_webhook, ["POST"])

    @app.get("/healthz")
    async def get_liveness() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz")
    async def get_readiness() -> Response:
        can_store, components = await health.check_components()
        status = "ok" if all(components.values()) else "degraded"
        status = "draining" if app.state.draining else status if can_store else "unavailable"
        checks = {component: "ok" if is_healthy else "failing" for component, is_healthy in components.items()}
        return JSONResponse({"status": status, "checks": checks}, 200 if status in ("ok", "degraded") else 503)

    @app.get("/metrics")
    async def get_metrics() -> Response:
        return Response(await health.render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
