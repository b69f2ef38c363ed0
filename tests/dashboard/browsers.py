"""The system's Chromium, headless, and a tab that notes whatever a page must never do."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_UNDEFINED_NUMBERS = """() => {
  const found = [], texts = document.createTreeWalker(document.querySelector("#page"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { data, parentElement } = texts.currentNode;
    const meaning = parentElement.closest("[data-define]")?.dataset.define;
    const odd = /undefined|NaN|Infinity|\\bnull\\b/.test(data + (meaning ?? ""));
    if (odd || (/\\d/.test(data) && !meaning && !parentElement.closest(".readout"))) found.push(data);
  }
  return found;
}"""

expect.set_options(timeout=90_000)


@contextmanager
def launched():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


class Tab:
    def __init__(self, browser, url, **options):
        self.url, self.faults = url, []
        self.page = page = browser.new_page(**{"locale": "en-GB"} | options)
        page.on("console", lambda said: said.type in ("error", "warning") and self.faults.append(said.text))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(f"{url}/") or self.faults.append(sent.url))

    def show(self, view, more=""):
        self.page.goto(f"{self.url}/#view={view}{more}")
        expect(self.page.locator(f".grid[data-key={view}]")).to_be_visible()
        return self.page

    def figure(self, name):
        return self.page.locator(f"[data-figure={name}] .value")

    def command(self, purpose):
        """The text of the command that the page offers for this purpose."""
        return self.page.locator(".command", has_text=purpose).locator("code").inner_text()

    def undefined_numbers(self):
        return self.page.evaluate(_UNDEFINED_NUMBERS)

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")
