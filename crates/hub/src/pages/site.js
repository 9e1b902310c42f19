"use strict";
// Every page works without this script. It only saves keystrokes and reloads.
const PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 15000;

function adorn(root) {
  for (const time of root.querySelectorAll("time")) {
    const options = { dateStyle: "medium", timeStyle: "short" };
    time.title = time.dateTime;
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, options);
  }
  for (const button of root.querySelectorAll(".copy")) {
    button.hidden = !navigator.clipboard;
    button.onclick = async () => {
      await navigator.clipboard.writeText(button.previousElementSibling.textContent);
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    };
  }
}

// Asks for the page again until no part of it waits for a job, and replaces only those parts.
async function fillIn() {
  const waiting = () => document.querySelectorAll("[aria-busy]");
  for (let pause = PAUSE_MS; waiting().length > 0; ) {
    await new Promise((resume) => setTimeout(resume, pause));
    const answer = await fetch(location.pathname + location.search, {
      headers: { Accept: "text/html" },
    }).catch(() => null);
    if (answer?.status === 404) return location.reload();
    pause = answer?.ok ? PAUSE_MS : Math.min(2 * pause, LONGEST_PAUSE_MS);
    if (!answer?.ok) continue;
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    for (const part of waiting()) {
      const newer = page.getElementById(part.id);
      // A part that is gone, as a model that moved to another page, waits no longer.
      if (!newer && !page.querySelector(".waiting")) part.removeAttribute("aria-busy");
      if (!newer || newer.outerHTML === part.outerHTML) continue;
      const focused = [...part.querySelectorAll("a")].indexOf(document.activeElement);
      part.replaceWith(newer);
      adorn(newer);
      newer.querySelectorAll("a")[focused]?.focus();
      if (location.hash === "#list") newer.querySelector("#list")?.scrollIntoView();
    }
  }
}

// A layer's line stands out while its row has the pointer or the focus, and the other way round.
function pointAtLayer({ target }) {
  const source =
      target.closest?.("[data-layer]") ?? target.closest?.("tr")?.querySelector("[data-layer]");
  for (const it of document.querySelectorAll("[data-layer]")) {
    it.classList.toggle("lit", it.dataset.layer === source?.dataset.layer);
  }
}

addEventListener("pointerover", pointAtLayer);
addEventListener("focusin", pointAtLayer);
addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  if (event.key !== "/" || !box || event.target.matches("input, select")) return;
  event.preventDefault();
  box.focus();
  box.select();
});
adorn(document);
fillIn();
