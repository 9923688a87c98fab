"""Measures a page as Chromium draws it."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urldefrag, urlparse
from urllib.request import url2pathname

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
A4_PIXELS = 703
"""210 mm, less the margins that the pages ask for."""
VIEWS = {
    "phone": (390, "light", "screen"),
    "phone-dark": (390, "dark", "screen"),
    "desk": (1280, "light", "screen"),
    "desk-dark": (1280, "dark", "screen"),
    "print": (A4_PIXELS, "dark", "print"),
}

# Each chart's SVG is copied into the page at the size of its image, so that its text can be measured.
_MEASURE = r"""async () => {
  const found = [], width = document.documentElement.clientWidth;
  const say = (what, node) => found.push(`${what}: ${node.textContent.trim().slice(0, 60)}`);
  const light = colour => {
    const [r, g, b] = colour.match(/[\d.]+/g).map(v => (v /= 255) <= .04045 ? v / 12.92 : ((v + .055) / 1.055) ** 2.4);
    return .2126 * r + .7152 * g + .0722 * b + .05;
  };
  const behind = node => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour.startsWith("rgba") ? behind(node.parentElement) : colour;
  };
  if (document.documentElement.scrollWidth > width) found.push("the page scrolls sideways");
  for (const node of document.body.querySelectorAll("*")) {
    if (!node.checkVisibility() || node.closest("svg")) continue;
    const style = getComputedStyle(node);
    if (node.clientWidth && node.scrollWidth > node.clientWidth + 1 && !node.matches(".trend"))
      say(`${node.tagName}.${node.className} overflows`, node);
    if (node.getBoundingClientRect().right > width + 1) say("cut off", node);
    if (![...node.childNodes].some(child => child.nodeType == 3 && child.data.trim())) continue;
    const words = document.createRange();
    words.selectNodeContents(node);
    if (node.matches(".short") && /^\w+$/.test(node.textContent) && words.getClientRects().length > 1)
      say("a broken word", node);
    const sizes = [style, getComputedStyle(node, "::before")].map(s => parseFloat(s.fontSize));
    if (Math.min(...sizes) < 11) say(`text of ${Math.min(...sizes)} px`, node);
    const ratio = light(style.color) / light(behind(node));
    if (Math.max(ratio, 1 / ratio) < 4.5) say("faint text", node);
  }
  for (const image of document.images) {
    await image.decode().catch(() => found.push(`a broken image: ${image.alt}`));
    if (!image.closest(".chart")) continue;
    const source = new TextDecoder().decode(
      Uint8Array.from(atob(image.currentSrc.split(",")[1]), letter => letter.charCodeAt(0)));
    const svg = new DOMParser().parseFromString(source, "image/svg+xml").documentElement;
    svg.style = `width: ${image.width}px; height: ${image.height}px`;
    document.body.append(svg);
    const frame = svg.getBoundingClientRect(), upright = [];
    for (const text of svg.querySelectorAll("text")) {
      const {a, b} = text.getScreenCTM(), box = text.getBoundingClientRect();
      const size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
      if (size < 11) say(`chart text of ${size.toFixed(1)} px`, text);
      if (Math.max(frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom) > 3)
        say("chart text cut off", text);
      if (Math.abs(a * b) > 1e-6) continue;
      const overlap = (other, from, to) => Math.min(box[to], other[to]) - Math.max(box[from], other[from]);
      if (upright.some(other => overlap(other, "left", "right") > 4 && overlap(other, "top", "bottom") > 4))
        say(`overlapping text in "${image.alt}"`, text);
      upright.push(box);
    }
    svg.remove();
  }
  return found;
}"""


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser.new_context(offline=True).new_page()
        browser.close()


def show(tab, path, view):
    width, theme, media = VIEWS[view]
    tab.set_viewport_size({"width": width, "height": 844 if width < 500 else 800})
    tab.emulate_media(media=media, color_scheme=theme)
    tab.goto(path.absolute().as_uri())


def faults(tab):
    """List text that is small, faint or cut off, and anything that scrolls sideways."""
    return tab.evaluate(_MEASURE)


def dead_links(tab):
    dead = []
    for link in tab.evaluate("[...document.links].map(link => link.href)"):
        address, anchor = urldefrag(link)
        target = Path(url2pathname(urlparse(address).path))
        if not target.is_file() or (anchor and f'id="{anchor}"' not in target.read_text()):
            dead.append(link)
    return dead
