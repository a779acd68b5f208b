"use strict";
// Users' text enters the page only as textContent or as a property, never as markup.

const byId = (id) => document.getElementById(id);
const page = JSON.parse(byId("content").textContent);
const { images, sections } = page;
const AUDIT = page.mode === "audit";
const BLOCK = 120; // tiles that are drawn together
const MOST_UNDONE = 100;
const MOST_SUGGESTED = AUDIT ? 100 : 8;
const NO_PICTURE = "data:image/svg+xml," + encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100">' +
  '<text x="50" y="54" text-anchor="middle" font-family="sans-serif" font-size="11" fill="#8a94a3">no picture</text></svg>');

// Answers

const given = new Map(page.given);
const storageKey = `dlstl-review-${page.id}`;
let answers = images.map((image) => given.get(image.path) ?? "");
let undoable = []; // for each change, the [image, answer] pairs from before it
let unsaved = false;

function restore() {
  try {
    const kept = JSON.parse(localStorage.getItem(storageKey));
    if (kept?.answers.length === images.length) ({ answers, undoable } = kept);
  } catch {
    byId("forgetful").hidden = false;
  }
}

function remember() {
  unsaved = true;
  try {
    localStorage.setItem(storageKey, JSON.stringify({ answers, undoable }));
    byId("forgetful").hidden = true;
  } catch {
    byId("forgetful").hidden = false;
  }
}

function write(pairs) {
  for (const [index, label] of pairs) {
    answers[index] = label;
    drawTile(index);
  }
  remember();
}

/** Answer for the selection, or else the current image, and go on to the next. `labelOf` may return undefined to skip. */
function answer(labelOf, { advance = true } = {}) {
  const targets = selected.size ? [...selected] : [current];
  const pairs = targets.map((index) => [index, labelOf(index)]).filter(([, label]) => label !== undefined);
  if (!pairs.length) return;
  const changed = pairs.filter(([index, label]) => answers[index] !== label);
  if (changed.length) {
    undoable = [...undoable.slice(1 - MOST_UNDONE), changed.map(([index]) => [index, answers[index]])];
    write(changed);
  }
  select([]);
  stopTyping();
  go(advance ? Math.max(...targets) + 1 : current);
}

function undo() {
  const pairs = undoable.pop();
  if (!pairs) return;
  write(pairs);
  select([]);
  go(pairs[0][0]);
}

// Saving

/** As in runs/spreadsheet.py: text that a spreadsheet would run gets an apostrophe, which dlstl takes off again. */
function cell(text) {
  const guarded = /^'*(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",\n\r]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function save() {
  const labels = new Map(given);
  images.forEach((image, index) => labels.set(image.path, answers[index]));
  const rows = [["path", "label"], ...[...labels].filter(([, label]) => label || AUDIT)];
  const text = rows.map((row) => row.map(cell).join(",") + "\n").join("");
  const link = make("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: page.saves });
  link.click();
  unsaved = false;
  byId("saved").hidden = false;
  byId("saved").scrollIntoView({ block: "nearest" });
}

// Drawing

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const tiles = [];
const sectionOf = [];
const selected = new Set();
let current = 0;
let anchor = 0; // where a range starts

const range = (from, to) => Array.from({ length: to - from }, (_, offset) => from + offset);
const members = (section) => range(section.start, section.start + section.shown);
const guessOf = (index) => images[index].choices?.[0]?.name;
const percent = (share) => `${Math.min(99, Math.round(100 * share))}%`;

const nearView = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    for (const tile of target.children) tile.firstChild.src = images[tile.index].picture || NO_PICTURE;
    nearView.unobserve(target);
  }
}, { root: byId("images"), rootMargin: "800px" });

function drawSection(section) {
  section.start = tiles.length;
  const dot = () => make("span", { className: `dot ${section.kind}` });
  const size = section.size.toLocaleString("en");
  const button = (textContent, onclick) => make("button", { textContent, onclick, tabIndex: -1 });
  const heading = make("div", { className: "heading" }, dot(),
    make("h2", { className: "clipped", textContent: section.title }),
    make("small", { textContent: section.shown < section.size ? `${section.shown.toLocaleString("en")} of ${size}` : size }));
  if (page.mode === "all" && section.kind === "label") {
    heading.append(button("Accept the rest", () => { select(open(section)); answer((i) => answers[i] || guessOf(i)); }));
  }
  if (page.mode === "all" && ["group", "label"].includes(section.kind)) {
    heading.append(button(section.kind === "group" ? "Name this group" : "Rename", () => nameGroup(section)));
  }
  const element = make("section", {}, heading);
  for (let done = 0; done < section.shown; done += BLOCK) {
    const block = make("div", { className: "block" });
    const count = Math.min(BLOCK, section.shown - done);
    block.style.setProperty("--count", count);
    for (const index of range(tiles.length, tiles.length + count)) {
      const { name } = images[index];
      tiles.push(make("div", { className: "tile", id: `image-${index}`, role: "option", title: name, index },
        make("img", { alt: "", draggable: false }),
        make("div", { className: "said clipped" }),
        make("div", { className: "file clipped", textContent: name })));
      sectionOf.push(section);
      drawTile(index);
      block.append(tiles[index]);
    }
    nearView.observe(block);
    element.append(block);
  }
  byId("images").append(element);
  section.link = make("button", { tabIndex: -1, onclick: () => go(section.start, "start") }, dot(),
    make("span", { className: "clipped", textContent: section.title }), make("small", { textContent: size }));
  byId("list").append(section.link);
}

function drawTile(index) {
  const guess = guessOf(index);
  const said = images[index].group || (guess ? `${guess} · ${percent(images[index].confidence)}` : "");
  tiles[index].children[1].textContent = answers[index] ? `✓ ${answers[index]}` : said;
  tiles[index].classList.toggle("answered", answers[index] !== "");
}

function choiceButton(name, examples, key) {
  const pictures = examples.map((place) => make("img", { src: page.examples[place] || NO_PICTURE, alt: "" }));
  return make("button",
    { className: "choice", tabIndex: -1, ariaPressed: answers[current] === name, onclick: () => answer(() => name) },
    ...(key ? [make("kbd", { textContent: key })] : []),
    make("span", { className: "text", textContent: name }),
    make("span", { className: "examples" }, ...pictures));
}

function drawPanel() {
  const image = images[current];
  const guess = guessOf(current);
  byId("picture").src = image.picture || NO_PICTURE;
  byId("name").textContent = selected.size ? `${selected.size.toLocaleString("en")} selected` : image.name;
  byId("state").textContent = answers[current] ? `Your answer: ${answers[current]}`
    : image.group ? "Probably of no known class"
    : guess ? `Guess: ${guess}, ${percent(image.confidence)} sure` : "No answer yet";
  byId("choices").replaceChildren(...(image.choices ?? []).map((each, at) => choiceButton(each.name, each.examples, at + 1)));
  const done = answers.filter(Boolean).length;
  byId("count").textContent = `${done.toLocaleString("en")} of ${images.length.toLocaleString("en")}`;
  byId("progress").value = done;
  byId("undo").disabled = !undoable.length;
  drawSuggestions();
}

// Moving and selecting

function go(index, block = "nearest") {
  tiles[current].classList.remove("current");
  sectionOf[current].link.ariaCurrent = false;
  current = anchor = Math.max(0, Math.min(images.length - 1, index));
  tiles[current].classList.add("current");
  sectionOf[current].link.ariaCurrent = true;
  byId("images").setAttribute("aria-activedescendant", tiles[current].id);
  drawPanel();
  if (!block) return;
  sectionOf[current].link.scrollIntoView({ block: "nearest", inline: "nearest" });
  tiles[current].scrollIntoView({ block });
}

function select(indices) {
  for (const index of selected) tiles[index].ariaSelected = false;
  selected.clear();
  for (const index of indices) {
    selected.add(index);
    tiles[index].ariaSelected = true;
  }
}

function toggle(index) {
  select(selected.has(index) ? [...selected].filter((other) => other !== index) : [...selected, index]);
  go(index);
}

function move(index, extend) {
  const from = anchor;
  go(index);
  if (!extend) return;
  anchor = from;
  select(range(Math.min(from, current), Math.max(from, current) + 1));
  drawPanel();
}

/** The image above or below the current one. Each section starts a new row. */
function vertical(step) {
  const columns = Number(getComputedStyle(document.body).getPropertyValue("--columns"));
  const { start, shown } = sectionOf[current];
  const column = (current - start) % columns;
  const next = step > 0 ? Math.min(current - column + columns, start + shown) : current - column - 1;
  const section = sectionOf[next];
  if (!section) return current;
  return Math.min(next - (next - section.start) % columns + column, section.start + section.shown - 1);
}

/** A section's images without an answer, so that corrections stand; or all, if there are none. */
function open(section) {
  const unanswered = members(section).filter((index) => !answers[index]);
  return unanswered.length ? unanswered : members(section);
}

function nameGroup(section) {
  select(open(section));
  go([...selected][0]);
  typed.focus();
}

// Typing

const typed = byId("typed");
const folded = (name) => name.normalize().toLowerCase();
const exampleOf = new Map(page.classes.map((each) => [each.name, each.example]));
const knownNames = () => [...new Set([...exampleOf.keys(), ...given.values(), ...answers])].filter(Boolean);

function suggestions() {
  const text = folded(typed.value.trim());
  const found = knownNames().filter((name) => folded(name).includes(text));
  const rank = (name) => (folded(name) === text ? 0 : folded(name).startsWith(text) ? 1 : 2);
  return found.sort((one, other) => rank(one) - rank(other)).slice(0, MOST_SUGGESTED);
}

function drawSuggestions() {
  const wanted = AUDIT || document.activeElement === typed;
  const examples = (name) => [exampleOf.get(name)].filter(Number.isInteger);
  byId("classes").replaceChildren(...(wanted ? suggestions() : []).map((name) => choiceButton(name, examples(name))));
}

/** What was typed, spelled as a known class if only the case differs. Lone letters keep theirs: A is not a. */
function setTyped() {
  const text = typed.value.trim().normalize();
  const names = knownNames();
  const known = names.includes(text) || text.length < 2 ? text : names.find((name) => folded(name) === folded(text));
  if (text) answer(() => known ?? text);
}

function stopTyping() {
  typed.value = "";
  if (!(AUDIT && document.activeElement === typed)) byId("images").focus({ preventScroll: true });
}

// Keys and clicks

function whileTyping({ key, shiftKey }) {
  const completion = typed.value && suggestions()[0];
  if (key === "Enter") return setTyped;
  if (key === "Escape") return () => { typed.blur(); stopTyping(); select([]); drawPanel(); };
  if (key === "Tab" && !shiftKey && completion && completion !== typed.value) {
    return () => { typed.value = completion; drawSuggestions(); };
  }
  return !typed.value && key.startsWith("Arrow") ? shortcut({ key, shiftKey }) : undefined;
}

function shortcut({ key, shiftKey }) {
  const section = sectionOf[current];
  const pick = (at) => () => answer(() => images[current].choices?.[at]?.name);
  const clear = () => answer(() => "", { advance: false });
  const moves = {
    ArrowLeft: () => move(current - 1, shiftKey),
    ArrowRight: () => move(current + 1, shiftKey),
    ArrowUp: () => move(vertical(-1), shiftKey),
    ArrowDown: () => move(vertical(1), shiftKey),
    Home: () => move(0, shiftKey),
    End: () => move(images.length, shiftKey),
    " ": () => toggle(current),
    Escape: () => { select([]); drawPanel(); },
    Backspace: clear,
    Delete: clear,
  };
  if (AUDIT) return moves[key];
  return moves[key] ?? {
    enter: () => answer((index) => answers[index] || guessOf(index)),
    1: pick(0),
    2: pick(1),
    3: pick(2),
    "[": () => go(current > section.start ? section.start : sectionOf[current - 1]?.start ?? 0, "start"),
    "]": () => go(sectionOf[section.start + section.shown]?.start ?? current, "start"),
    a: () => { select(members(section)); drawPanel(); },
    g: () => nameGroup(section),
    t: () => typed.focus(),
    z: undo,
    s: save,
  }[key.toLowerCase()];
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing || (target.tagName === "BUTTON" && ["Enter", " "].includes(key))) return;
  let action;
  if ((event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph")) {
    action = { s: save, z: typed.value ? undefined : undo }[key];
  } else if (target === typed) {
    action = whileTyping(event);
  } else if (!(event.altKey && key.startsWith("Arrow"))) {
    action = shortcut(event);
    if (!action && AUDIT && key.length === 1) typed.focus();
  }
  if (!action) return;
  event.preventDefault();
  action();
});

byId("images").addEventListener("click", (event) => {
  const index = event.target.closest(".tile")?.index;
  if (index === undefined) return;
  byId("images").focus({ preventScroll: true });
  if (event.ctrlKey || event.metaKey) {
    if (!selected.size && index !== current) select([current]);
    toggle(index);
  } else {
    if (!event.shiftKey) select([]);
    move(index, event.shiftKey);
  }
});
// A clicked button must not take the focus, or Enter would press it again.
document.addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
typed.oninput = typed.onfocus = drawSuggestions;
byId("set").onclick = setTyped;
byId("clear").onclick = () => answer(() => "", { advance: false });
byId("undo").onclick = undo;
byId("save").onclick = save;
addEventListener("beforeunload", (event) => {
  if (unsaved && !byId("forgetful").hidden) event.preventDefault();
});
addEventListener("storage", ({ key }) => { // the same page, in another tab
  if (key !== storageKey) return;
  restore();
  images.forEach((_, index) => drawTile(index));
  drawPanel();
});

restore();
sections.forEach(drawSection);
const firstOpen = Math.max(0, answers.indexOf(""));
go(firstOpen, firstOpen ? "nearest" : null);
byId("images").focus({ preventScroll: true });
