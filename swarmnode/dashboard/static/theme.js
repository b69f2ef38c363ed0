// Light or dark: the system's, until the reader chooses.

const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

export const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
export const colour = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

export function watchTheme(onChange) {
  const apply = () => {
    root.dataset.theme = remembered() ?? (system.matches ? "dark" : "light");
  };
  apply();
  system.addEventListener("change", () => (apply(), onChange()));
}

export function toggleTheme() {
  root.dataset.theme = isDark() ? "light" : "dark";
  remembered(root.dataset.theme);
}

function remembered(theme) {
  try {
    if (theme) localStorage.setItem("theme", theme);
    return localStorage.getItem("theme");
  } catch {
    return null; // storage is blocked, so a choice lasts until the page is left
  }
}
