// What the list's controls and the keys do.

const TYPING_MS = 150;

const filterBy = (edit, state) => go({ ...view, ...edit, page: 1 }, state);

onButton("counts", (state) => filterBy({ states: view.states.includes(state) ? without(view.states, state) : [...view.states, state] }));

onButton("filters", (label) => {
  $("streams-title").focus({ preventScroll: true }); // this button is about to go
  filterBy({ labels: without(view.labels, label) });
});

$("rows").addEventListener("click", ({ target }) => {
  if (target.matches(".chip")) filterBy({ labels: withLabel(view.labels, target.value) });
  if (target.matches(".fold")) {
    if (!unfolded.delete(target.value)) unfolded.add(target.value);
    draw();
  }
});

onButton("pager", (step) => {
  go({ ...view, page: Math.max(view.page + Number(step), 1) });
  if ($("streams").getBoundingClientRect().top < 0) $("streams").scrollIntoView();
});

onButton("to-changes", () => {
  $("changes-title").focus({ preventScroll: true });
  $("changes").scrollIntoView();
});

// All the letters of one search are one step for Back.
let typing = 0;
$("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => filterBy({ text: $("search").value.trim() }, "typed"), TYPING_MS);
});

// showSearch puts the view's text in the box, in place of what was being typed.
function showSearch() {
  clearTimeout(typing);
  $("search").value = view.text;
}

const rowLinks = () => [...$("rows").querySelectorAll("a.id")];

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || $("question").open || locked()) return;
  const row = target.closest("#rows tr")?.sectionRowIndex;

  if (view.id && key === "Escape") $("back").click();
  else if (!view.id && key === "/" && target !== $("search")) $("search").focus();
  else if (key === "ArrowDown" && target === $("search")) rowLinks()[0]?.focus();
  else if (key === "ArrowDown" && row >= 0) rowLinks()[row + 1]?.focus();
  else if (key === "ArrowUp" && row >= 0) (rowLinks()[row - 1] ?? $("search")).focus();
  else return;
  event.preventDefault();
});
