"""The Chromium on PATH, driven by Playwright. It opens only local files."""

import contextlib
import os

from playwright.sync_api import expect, sync_playwright
from support.tools import require

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_PATIENCE = 60_000  # milliseconds; only a failing test waits that long
# Logs each kind of control that the page creates, and each that gets a real mouse or key event.
_WATCH_CONTROLS = """
const CONTROLS = "a[href], button, input, select, summary";
const kindOf = (element) => {
  if (element.id) return element.id;
  if (element.matches(".bar")) return element.matches(".group") ? "group of bars" : "bar";
  if (element.matches(".chip")) return `result in ${element.closest("[id]").id}`;
  return element.className || element.textContent;
};
const logged = new Set();
const log = (line) => logged.has(line) || (logged.add(line), console.debug(line));
new MutationObserver(() => {
  for (const element of document.querySelectorAll(CONTROLS)) log(`created:${kindOf(element)}`);
}).observe(document, { childList: true, subtree: true });
for (const type of ["click", "input"]) {
  addEventListener(type, ({ isTrusted, target }) => {
    if (isTrusted && target.closest(CONTROLS)) log(`pressed:${kindOf(target.closest(CONTROLS))}`);
  }, true);
}
"""


@contextlib.contextmanager
def launch():
    path = require("chromium")
    expect.set_options(timeout=_PATIENCE)
    with sync_playwright() as playwright:
        is_root = os.geteuid() == 0
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE, chromium_sandbox=not is_root)


class WatchedPage:
    """A new page. It owns the record of that page's controls, errors and requests."""

    def __init__(self, browser):
        self.created, self.pressed, self.problems = set(), set(), []
        size, permissions = {"width": 1200, "height": 800}, ["clipboard-read", "clipboard-write"]
        self.page = browser.new_page(viewport=size, permissions=permissions, offline=True)
        self.page.set_default_timeout(_PATIENCE)
        self.page.add_init_script(f"{{{_WATCH_CONTROLS}}}")
        self.page.on("console", self._note_message)
        self.page.on("pageerror", self.problems.append)
        self.page.on("request", self._note_request)

    def _note_message(self, message):
        if message.type == "debug":
            event, _, kind = message.text.partition(":")
            {"created": self.created, "pressed": self.pressed}[event].add(kind)
        elif message.type == "error":  # such as a breach of the content security policy
            self.problems.append(message.text)

    def _note_request(self, request):
        if not (request.is_navigation_request() and request.url.startswith("file:")):
            self.problems.append(f"it requested {request.url}")

    def close(self):
        self.page.evaluate("0")  # its earlier messages arrive before the answer
        self.page.close()
