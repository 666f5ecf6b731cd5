"""Opens pages in Chromium, and says what a reader would not be able to see."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

# Pixels of width. A4 less the page's margins is 186 mm, and there the rules for print are switched on.
MEDIA = {"phone": 390, "desktop": 1280, "print": 703}
_FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--hide-scrollbars", "--allow-file-access-from-files",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]  # fmt: skip
_PROBE = """<script>
const measured = new Map();
function chart(image) {
  if (!measured.has(image.src)) measured.set(image.src, measure(image));
  const found = measured.get(image.src), drawn = image.complete && image.naturalWidth > 0;
  return {...found, drawn, least_px: found.least * image.getBoundingClientRect().width};
}
function measure(image) {
  const holder = document.body.appendChild(document.createElement("div"));
  const bytes = Uint8Array.from(atob(image.src.split(",")[1]), letter => letter.charCodeAt(0));
  const parsed = new DOMParser().parseFromString(new TextDecoder().decode(bytes), "image/svg+xml");
  const svg = holder.appendChild(document.importNode(parsed.documentElement, true));
  const box = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text, tspan")];
  const outside = text => {
    const own = text.getBoundingClientRect();
    return own.left < box.left - 2 || own.right > box.right + 2 || own.top < box.top - 4 || own.bottom > box.bottom + 4;
  };
  const found = {
    texts: texts.map(text => text.textContent.trim()),
    least: Math.min(...texts.map(text => parseFloat(getComputedStyle(text).fontSize))) / svg.viewBox.baseVal.width,
    cut: texts.filter(outside).map(text => text.textContent),
  };
  holder.remove();
  return found;
}
function look(frame) {
  const page = frame.contentDocument, view = frame.contentWindow;
  for (const rule of page.styleSheets[0].cssRules)
    if (frame.name.endsWith("print") && rule.media?.mediaText == "print") rule.media.mediaText = "all";
  // As a reader would: the first episode, then its first request. After that, all that is folded is opened.
  const visible = () => ({
    text: page.body.innerText,
    charts: [...page.images].filter(image => image.checkVisibility()).map(image => image.alt),
  });
  const dug = [visible()];
  for (const start of ["Episode 1", "A. Request"]) {
    const headings = [...page.querySelectorAll("summary")].filter(each => each.checkVisibility());
    headings.find(each => each.textContent.startsWith(start))?.click();
    dug.push(visible());
  }
  for (const details of page.querySelectorAll("details")) details.open = true;
  const inside = element => {
    const box = element.getBoundingClientRect();
    return box.width > 0 && box.left >= 0 && box.right <= view.innerWidth + 0.5;
  };
  const headed = cell => {
    const head = cell.closest("table").tHead?.rows[0].cells[cell.cellIndex];
    return !head?.textContent || inside(head)
      || cell.dataset.label == head.textContent && view.getComputedStyle(cell, "::before").content != "none";
  };
  const cells = [...page.querySelectorAll("td")].filter(cell => cell.textContent);
  return {
    dug, title: page.title, scripts: page.scripts.length, text: page.body.innerText,
    cells: cells.map(cell => cell.textContent), charts: [...page.images].map(chart),
    lost: [...cells.filter(cell => !inside(cell) || !headed(cell)), ...[...page.images].filter(image => !inside(image))]
      .map(element => element.alt || element.textContent),
    scrolls: page.documentElement.scrollWidth > view.innerWidth,
  };
}
onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(frame => [frame.name, look(frame)]);
  document.body.textContent = JSON.stringify(Object.fromEntries(seen));
};
</script><body>"""


def look_at(folder, names):
    """What the browser makes of `folder/NAME/report.html`, by `NAME/MEDIUM`."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    frames = (
        f'<iframe name="{name}/{medium}" src="{name}/report.html" width="{width}"></iframe>'
        for name in names
        for medium, width in MEDIA.items()
    )
    (folder / "probe.html").write_text(_PROBE + "".join(frames))
    line = [chromium, *_FLAGS, f"--user-data-dir={folder / 'profile'}", "--dump-dom", (folder / "probe.html").as_uri()]
    dump = subprocess.run(line, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(unescape(re.search(r"<body>(.*)</body>", dump, re.DOTALL)[1]))
