// Builds and updates the page. A string only ever becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @param {string} shape A tag and its classes, such as `span.dim`.
 * @param {Child[]} children
 */
export function make(shape, ...children) {
  const [tag, ...classes] = shape.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.flatMap((child) => (child ? [child] : [])));
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {string} title
 */
export function titled(element, title) {
  element.title = title;
  return element;
}

/**
 * Gives the style sheet a share between 0 and 1, as `--share`.
 * @param {HTMLElement} element
 * @param {number} share
 */
export function sized(element, share) {
  element.style.setProperty("--share", Math.min(share || 0, 1).toFixed(3));
  return element;
}

/**
 * Keeps a screen reader from announcing text that changes every second.
 * @param {HTMLElement} element
 */
export function unannounced(element) {
  element.ariaLive = "off";
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives `parent` these children. What has not changed stays, so that a selection or a scroll survives.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const [old, fresh] = [[...parent.childNodes], [...make("div", ...children).childNodes]];
  fresh.forEach((node, index) => {
    const known = old[index];
    if (!known) {
      parent.append(node);
    } else if (known instanceof HTMLElement && node instanceof HTMLElement && known.tagName === node.tagName) {
      if (!known.cloneNode().isEqualNode(node.cloneNode())) {
        known.className = node.className;
        known.title = node.title;
        known.style.cssText = node.style.cssText;
        known.ariaLive = node.ariaLive;
        known.ariaPressed = node.ariaPressed;
        Object.assign(known.dataset, node.dataset);
      }
      show(known, ...node.childNodes);
    } else if (!known.isEqualNode(node)) {
      known.replaceWith(node);
    }
  });
  old.slice(fresh.length).forEach((node) => node.remove());
}

/**
 * @param {string} shape
 * @param {string[]} head
 * @param {Child[][]} rows
 */
export function table(shape, head, rows) {
  /** @type {(tag: string, cells: Child[]) => HTMLElement} */
  const row = (tag, cells) => make("tr", ...cells.map((cell) => make(tag, cell)));
  return make(shape, make("thead", row("th", head)), make("tbody", ...rows.map((cells) => row("td", cells))));
}
