"""The incident pages in Chromium, with HTML markup in alert labels and logs."""

import asyncio
import shutil
from pathlib import Path

import pytest
import uvicorn
from playwright.async_api import async_playwright

from bot.server.listener import open_listener
from integrations.simulated.fleet import Behaviour
from tests.bot.conftest import harness  # noqa: F401
from tests.simulation import build_context, inject_fault

SCREENSHOTS = Path(__file__).parents[2] / "build/screenshots"
UNTRUSTED_MARKUP = "</span><script>document.title='ran'</script><img src=x onerror=alert(1)>{{7*7}}" + "W" * 120


@pytest.fixture
async def site_url(harness, fleet):  # noqa: F811
    """Serve three incidents (fixed, awaiting approval, and without a target), and yield the server's base URL."""
    harness.draws_charts, harness.context = True, build_context(fleet)
    await harness.start_bot(web={"token": "reader"})
    (other_service,) = harness.add_unhealthy_services(1)
    inject_fault(fleet, fleet.pods[1:4], Behaviour(error_ratio=0.48, latency=2.5, log_line=f"ERROR {UNTRUSTED_MARKUP}"))
    await harness.send_alert(summary=UNTRUSTED_MARKUP)
    await harness.advance_time(seconds=50, step=50)
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=20)
    await harness.send_alert(service=other_service.target.name)
    await harness.send_alert(UNTRUSTED_MARKUP, service="", instance=UNTRUSTED_MARKUP)
    with open_listener("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(harness.app, log_config=None, ws="none"))
        server_task = asyncio.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        await server_task


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_pages_fit_viewport_escape_markup_and_load_no_external_urls(site_url, width, scheme):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(
            viewport={"width": width, "height": 800},
            color_scheme=scheme,
            http_credentials={"username": "anyone", "password": "reader"},
        )
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))

        async def check_page(name, chart_count):
            await page.wait_for_load_state("load")
            await page.screenshot(path=SCREENSHOTS / f"{name}-{width}-{scheme}.png", full_page=True)
            assert await page.evaluate("document.documentElement.scrollWidth") <= width
            assert await page.locator("script").count() == 0
            assert (
                await page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * chart_count
            )
            background = await page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (int(background.removeprefix("rgb(").partition(",")[0]) < 128) == (scheme == "dark")
            return await page.inner_text("main")

        for name, text, chart_count in (
            ("fixed", "order-service", 2),
            ("waiting", "service-0", 1),
            ("nowhere", "not checked", 0),
        ):
            await page.goto(f"{site_url}/incidents")
            await page.get_by_role("link", name=text).click()
            await page.wait_for_url("**/incidents/*")
            assert ("<script>document.title" in await check_page(name, chart_count)) == (name != "waiting")

        await page.get_by_role("link", name="All incidents").click()
        await page.wait_for_url("**/incidents")
        await check_page("list", 0)
        await page.get_by_label("State").select_option("closed")
        await page.get_by_role("button", name="Filter").click()
        await page.wait_for_url("**state=closed*")
        await page.get_by_role("link").click()
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Postmortem draft").click()
        assert "fixed, 3 pods restarted" in (await (await download.value).path()).read_text()
        assert [url for url in requested_urls if not url.startswith(site_url)] == []
        await browser.close()
