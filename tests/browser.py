"""A dashboard server and headless Chromium, for tests and screenshots."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import expect, sync_playwright

TWINLENS = str(Path(sys.executable).with_name("twinlens"))
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PATIENCE_MS = 90_000

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def serving(store, *flags, command="serve", cwd=None, program=TWINLENS):
    """Yield the URL of `twinlens serve` over a store."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    server = subprocess.Popen([program, command, "--store", str(store), "--port", str(port), *flags], cwd=cwd)
    try:
        for _ in range(PATIENCE_MS // 100):
            assert server.poll() is None, "the server stopped"
            try:
                httpx.get(f"{url}/_stcore/health", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.1)
        yield url
    finally:
        server.terminate()
        server.wait(30)


@contextmanager
def browsing(width=1366, height=900, **options):
    """Yield a browser context; `new_page()` opens a tab."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)
        context = browser.new_context(viewport={"width": width, "height": height}, **options)
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield context
        browser.close()


def settle(page):
    """Wait until the page's script has run and its charts are drawn."""
    expect(page.locator("h1").first).to_be_visible()
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
    expect(page.get_by_test_id("stSkeleton")).to_have_count(0)
    for chart in page.get_by_test_id("stVegaLiteChart").all():
        expect(chart.locator("svg.marks")).to_be_attached()
    expect(page.get_by_test_id("stException")).to_have_count(0)
