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
# The headless shell has no windows of its own to draw, and opens a tab in half the time.
_BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, _BROWSERS)), None)
PATIENCE_MS = 90_000
_MS_BETWEEN_LOOKS = 30
# Without a GPU, each frame of an animation takes a processor from the server.
_WITHOUT_ANIMATIONS = """addEventListener('DOMContentLoaded', () => document.head.insertAdjacentHTML('beforeend',
    '<style>*, ::before, ::after { animation-duration: 0s !important; transition: none !important }</style>'))"""

_QUIET = [
    f"--disable-{each}" for each in ("background-networking", "component-update", "sync", "quic", "gpu")
]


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
                httpx.get(f"{url}/_stcore/health", trust_env=False, verify=False)  # loads no certificates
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
        context.add_init_script(_WITHOUT_ANIMATIONS)
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield context
        browser.close()


def settle(page):
    """Wait until the page's script has run and its charts are drawn."""
    errors = page.wait_for_function(
        """() => document.querySelector('[data-test-script-state="notRunning"] h1')
            && !document.querySelector(`[data-testid="stSkeleton"], .twinlens:empty,
                                        [data-testid="stVegaLiteChart"]:not(:has(svg.marks))`)
            && [...document.querySelectorAll('[data-testid="stException"]')].map(each => each.textContent)""",
        polling=_MS_BETWEEN_LOOKS,
    )
    assert errors.json_value() == []


def follow(page, address):
    """Go to an address as our own links do, without loading Streamlit again. It passes an empty page on the way."""
    for stop, is_empty in (("jobs?run=-", True), (address, False)):
        page.evaluate(
            "to => { history.pushState({}, '', to); dispatchEvent(new PopStateEvent('popstate')); }", stop
        )
        page.wait_for_function(
            """isEmpty => document.querySelector('[data-test-script-state="notRunning"] h1')
                && isEmpty === (document.querySelector('h1').textContent === 'No such run')""",
            arg=is_empty,
            polling=_MS_BETWEEN_LOOKS,
        )
    settle(page)


def screen(page):
    """All the text of a page, with its charts' and what its controls hold."""
    return page.evaluate("""() => {
        const main = document.querySelector('[data-testid="stMain"]');
        const held = [...main.querySelectorAll('input, textarea, button[aria-checked], button[aria-pressed]')].map(
            each => [/radio|checkbox/.test(each.type) ? each.checked : each.value, each.ariaChecked, each.ariaPressed]);
        const clone = main.cloneNode(true);
        const passing = '[data-testid="InputInstructions"], [data-testid="stElementToolbar"], [aria-live]';
        clone.querySelectorAll(`style, textarea, .role-axis, ${passing}`).forEach(each => each.remove());
        return clone.textContent + JSON.stringify(held);
    }""")


def comes_to_show(page, expected):
    for _ in range(300):
        if screen(page) == expected:
            return
        time.sleep(0.1)
    assert screen(page) == expected


def press(page, button):
    page.get_by_test_id("stButton").get_by_role("button", name=button, exact=True).click()


def faults_of_layout(page):
    """Each number in a table or a chart that is not wholly in view, and each pair of labels that overlap."""
    return page.evaluate("""() => {
        const faults = [];
        for (const cell of document.querySelectorAll('td.real, td.whole, .forest td:is(.effect, .interval)')) {
            const edge = cell.closest('.scrolls').getBoundingClientRect().right;
            const table = cell.closest('[class*=st-key]').className.match(/st-key\\S+/);
            if (cell.scrollWidth > cell.clientWidth + 1 || cell.getBoundingClientRect().right > edge + 1)
                faults.push(`cut in ${table}`);
        }
        for (const chart of document.querySelectorAll('svg.marks')) {
            const upright = [...chart.querySelectorAll('text')].filter(each => each.textContent.trim()
                && each.getAttribute('opacity') !== '0'
                && !/rotate\\((?!-?90|270|0)/.test(each.getAttribute('transform')));
            const boxes = upright.map(each => each.getBoundingClientRect());
            const frame = chart.getBoundingClientRect();
            boxes.forEach((box, i) => {
                if (/^[-−+]?[\\d.,]+%?$/.test(upright[i].textContent)
                    && (box.right > frame.right + 2 || box.left < frame.left - 2))
                    faults.push(`cut label ${upright[i].textContent}`);
            });
            const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
            boxes.forEach((a, i) => boxes.slice(0, i).forEach((b, j) => {
                if (shared(a, b, 'left', 'right') > 2 && shared(a, b, 'top', 'bottom') > 5)
                    faults.push(`overlap ${upright[j].textContent} | ${upright[i].textContent}`);
            }));
        }
        return [...new Set(faults)];
    }""")
