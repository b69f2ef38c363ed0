// One tooltip for every element with a definition: on hover, on keyboard focus and on a tap.

const MARGIN = 8;

export function watchDefinitions(tooltip) {
  let owner = null;

  function show(target) {
    owner?.removeAttribute("aria-describedby");
    owner = target?.closest?.("[data-define]") ?? null;
    tooltip.hidden = !owner;
    if (!owner) return;
    owner.setAttribute("aria-describedby", tooltip.id);
    tooltip.textContent = owner.dataset.define;
    const around = owner.getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height } = tooltip;
    const room = document.documentElement.clientWidth - width - MARGIN;
    const above = around.top - height - MARGIN;
    tooltip.style.left = `${Math.max(MARGIN, Math.min(around.left + (around.width - width) / 2, room))}px`;
    tooltip.style.top = `${above > MARGIN ? above : around.bottom + MARGIN}px`;
  }

  document.addEventListener("pointerover", (event) => show(event.target));
  document.addEventListener("focusin", (event) => show(event.target));
  document.addEventListener("focusout", (event) => event.target.contains(owner) && show(null));
  document.addEventListener("keydown", (event) => event.key === "Escape" && show(null));
  // Tabbing scrolls the page, and the tooltip must follow.
  document.addEventListener("scroll", () => show(owner?.contains(document.activeElement) && owner), true);
  addEventListener("hashchange", () => show(null));
}
