// Elements are only ever made here, and strings only ever become text nodes.

export type Child = Node | string | false | null | undefined;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<Omit<HTMLElementTagNameMap[Tag], "innerHTML" | "outerHTML">> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  fill(made, ...children);
  return made;
}

export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

export function box(className: string, ...children: Child[]): HTMLDivElement {
  return element("div", { className }, ...children);
}

export function button(text: string, onclick: () => void, className = ""): HTMLButtonElement {
  return element("button", { type: "button", onclick, className }, text);
}

export function labelled(text: string, control: HTMLElement): HTMLLabelElement {
  control.ariaLabel = text;
  return element("label", {}, element("span", {}, text), control);
}

export function choice(options: string[], value = options[0]): HTMLSelectElement {
  const select = element("select", {}, ...options.map((text) => new Option(text, text)));
  select.value = value;
  return select;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function problem(error: unknown): HTMLElement {
  return element("pre", { className: "problem", role: "alert" }, messageOf(error));
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function tableOf(headings: string[], rows: Child[][]): HTMLTableElement {
  const line = (tag: "th" | "td", cells: Child[]): HTMLElement =>
    element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody");
  for (const cells of rows) body.append(line("td", cells));
  return element("table", {}, element("thead", {}, line("th", headings)), body);
}

/** A form that shows what its action returns or throws. */
export function form(
  controls: Child[],
  verb: string,
  action: () => Promise<string | void>,
): HTMLFormElement {
  const submit = element("button", { className: "primary" }, verb);
  const outcome = box("outcome");
  const onsubmit = async (event: Event): Promise<void> => {
    event.preventDefault();
    submit.disabled = true;
    fill(outcome, await action().then((text) => text ?? "", problem));
    submit.disabled = false;
  };
  return element("form", { onsubmit }, ...controls, submit, outcome);
}
