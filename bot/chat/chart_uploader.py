"""Best-effort upload of charts to threads: one attempt, separate from card delivery, and not persisted."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import structlog

from bot.views.chart_images import fetch_and_render_chart, format_alt_text
from graphs.errors import BackendError
from graphs.masking import mask_secrets
from graphs.models.chart import ChartRequest
from graphs.ports import Context
from graphs.ports.chat import ChatError, ChatProvider, ImageUpload, PostedMessage

MAX_PENDING_UPLOADS = 20
log = structlog.get_logger()


class ChartUploader:
    def __init__(self, chat: ChatProvider, context: Context) -> None:
        self._chat, self._context = chat, context
        self._deferred: dict[int, list[ChartRequest]] = defaultdict(list)
        # One upload at a time, so that during an alert storm charts do not compete with cards for Prometheus and CPU.
        self._lock = asyncio.Lock()
        self.upload_tasks: set[asyncio.Task[None]] = set()

    def defer_chart(self, incident_id: int, request: ChartRequest) -> None:
        self._deferred[incident_id].append(request)

    def flush_deferred(self, incident_id: int, card: PostedMessage) -> None:
        """Upload the deferred charts of `incident_id` to the thread of `card`.

        Call this method after the thread's replies are posted.
        """
        self.schedule_uploads(card, self._deferred.pop(incident_id, []), incident_id)

    def schedule_uploads(
        self, thread: PostedMessage, requests: Sequence[ChartRequest], incident_id: int | None = None
    ) -> None:
        for request in requests:
            if len(self.upload_tasks) < MAX_PENDING_UPLOADS:
                task = asyncio.create_task(self._upload_chart(thread, request, incident_id))
                self.upload_tasks.add(task)
                task.add_done_callback(self.upload_tasks.discard)

    def close(self) -> None:
        for task in self.upload_tasks:
            task.cancel()

    async def _upload_chart(self, thread: PostedMessage, request: ChartRequest, incident_id: int | None) -> None:
        async with self._lock:
            try:
                if png := await fetch_and_render_chart(self._context.metrics, request):
                    filename = f"{request.target.name}-{request.signal}.png"
                    image = ImageUpload(filename, mask_secrets(request.title), format_alt_text(request), png)
                    await self._chat.upload_image(thread, image)
                else:
                    log.info("chart skipped: too few samples", incident=incident_id)
            except (BackendError, ChatError) as error:
                log.warning("chart upload failed", incident=incident_id, error=str(error))
