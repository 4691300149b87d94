// The sample browser. Stored text only ever becomes text nodes: nothing here parses it as HTML.
const { series, samples, texts } = JSON.parse(document.getElementById("data").textContent);
const PAGE = 50;
const MARKS = { right: "✓", wrong: "✗", error: "!", ungraded: "?" };

const view = {
  first: 0,
  second: series.length > 1 ? 1 : null,
  filter: "all",
  tags: new Map(),
  pattern: null,
  found: [],
  position: 0,
};

const byId = (id) => document.getElementById(id);
const text = (number) => texts[number] ?? "";
const count = (number) => number.toLocaleString("en");
const shown = () => [view.first, view.second].filter((index) => index !== null);
const answersTo = (sample) => shown().map((index) => sample.answers[index]);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter(Boolean));
  return node;
}

// Finding samples

function filters() {
  const any = (test) => (answers) => answers.some((answer) => answer && test(answer));
  const are = (...outcomes) => (answers) => outcomes.every((outcome, at) => answers[at]?.outcome === outcome);
  const verdicts =
    view.second === null
      ? [
          ["right", "Right", are("right")],
          ["wrong", "Wrong", are("wrong")],
        ]
      : [
          ["lost", `Only ${series[view.first]} right`, are("right", "wrong")],
          ["won", `Only ${series[view.second]} right`, are("wrong", "right")],
          ["both-right", "Right in both", are("right", "right")],
          ["both-wrong", "Wrong in both", are("wrong", "wrong")],
        ];
  return [
    ["all", "All", () => true],
    ...verdicts,
    ["invalid", "No answer", any((answer) => answer.outcome === "wrong" && answer.prediction === undefined)],
    ["truncated", "Cut off", any((answer) => answer.cut_off)],
    ["timeout", "Out of turns", any((answer) => answer.end_reason === "max_turns")],
    ["error", "Errors", any((answer) => answer.outcome === "error")],
    ["ungraded", "Ungraded", any((answer) => answer.outcome === "ungraded")],
  ];
}

function matches(sample) {
  const answers = answersTo(sample).filter(Boolean);
  if (!answers.length) return false;
  for (const [name, value] of view.tags) if (sample.tags[name] !== value) return false;
  if (!view.pattern) return true;
  const holds = (number) => view.pattern.test(text(number));
  return (
    view.pattern.test(sample.id) ||
    [sample.input, sample.reference].some(holds) ||
    answers.some(
      (answer) =>
        [answer.response, answer.thinking, answer.prediction, answer.grader_reason, answer.error].some(holds) ||
        answer.messages?.some(([, content]) => holds(content)),
    )
  );
}

function refresh() {
  const candidates = samples.filter(matches);
  const answers = candidates.map(answersTo);
  const buttons = [];
  if (!filters().some(([name]) => name === view.filter)) view.filter = "all";
  for (const [name, title, test] of filters()) {
    const passing = candidates.filter((_, at) => test(answers[at]));
    if (name === view.filter) view.found = passing;
    else if (!passing.length && name !== "all") continue;
    const button = element("button", "", title, element("small", "", count(passing.length)));
    button.dataset.name = name;
    button.setAttribute("aria-pressed", name === view.filter);
    button.onclick = () => {
      change({ filter: name });
      byId("filters").querySelector("[aria-pressed=true]").focus();
    };
    buttons.push(button);
  }
  byId("filters").replaceChildren(...buttons);
  select(0);
}

function change(changes) {
  Object.assign(view, changes);
  if (view.second === view.first) view.second = null;
  if (series.length > 1) {
    byId("first").value = view.first;
    byId("second").value = view.second ?? "";
  }
  refresh();
}

// The list

function select(position, focus = false) {
  view.position = Math.max(0, Math.min(position, view.found.length - 1));
  const start = view.position - (view.position % PAGE);
  const page = view.found.slice(start, start + PAGE);
  const list = byId("list");
  list.replaceChildren(...page.map((sample, at) => listItem(sample, start + at)));
  if (view.position === start) list.scrollTop = 0;
  if (focus) list.children[view.position - start]?.focus();
  const range = `${count(start + 1)} to ${count(start + page.length)} of ${count(view.found.length)}`;
  byId("count").textContent = page.length ? range : "No samples";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE >= view.found.length;
  byId("previous").onclick = () => select(start - PAGE);
  byId("next").onclick = () => select(start + PAGE);
  const sample = view.found[view.position];
  byId("sample").replaceChildren(sample ? sampleView(sample) : element("small", "", "No sample matches."));
  byId("sample").scrollTop = 0;
}

function listItem(sample, position) {
  const marks = answersTo(sample).map((answer) => {
    const mark = badge(MARKS[answer?.outcome] ?? "–", answer?.outcome);
    mark.title = answer?.outcome ?? "missing";
    return mark;
  });
  const heading = element("div", "", element("small", "", sample.id), marks);
  const item = element("button", "", heading, element("p", "", text(sample.input).slice(0, 120)));
  item.setAttribute("aria-current", position === view.position);
  item.onclick = () => select(position, true);
  return item;
}

// One sample

function badge(title, kind = "") {
  return element("span", `badge ${kind}`, title);
}

function passage(content, className = "") {
  // The pattern has one group, so every second piece is a match.
  const pieces = view.pattern ? content.split(view.pattern) : [content];
  const node = element("div", `text ${className}`);
  pieces.forEach((piece, at) => node.append(at % 2 ? element("mark", "", piece) : piece));
  return node;
}

function field(title, content, className) {
  return content ? element("div", "", element("h4", "", title), passage(content, className)) : null;
}

function folded(title, ...children) {
  return element("details", "", element("summary", "", title), ...children);
}

function parsed(content) {
  try {
    return JSON.parse(content);
  } catch {
    return undefined;
  }
}

function sampleView(sample) {
  const tags = Object.entries(sample.tags).map(([name, value]) => badge(`${name}: ${value}`));
  const isSession = sample.answers.some((answer) => answer?.messages);
  return element(
    "div",
    "",
    element("h3", "", isSession ? sample.id : [`Sample ${sample.id}`, ...tags]),
    field("Question", text(sample.input)),
    field("Choices", sample.choices?.map((choice, at) => `${String.fromCharCode(65 + at)}. ${choice}`).join("\n")),
    field("Reference", text(sample.reference)),
    element("div", "answers", shown().map((index) => answerView(index, sample.answers[index]))),
  );
}

function answerView(index, answer) {
  const name = element("span", `key series-${index % 8}`, series[index]);
  if (!answer) return element("section", "", element("h3", "", name, badge("not in this run")));
  const badges = [
    badge(answer.outcome, answer.outcome),
    answer.cut_off && badge("cut off", "warning"),
    answer.end_reason === "max_turns" && badge("out of turns", "warning"),
  ];
  const response = text(answer.response).trim() || (answer.outcome !== "error" && "(empty)");
  return element(
    "section",
    "",
    element("h3", "", name, badges),
    element("small", "", measures(answer)),
    field("Error", text(answer.error), "well"),
    field("Answer as read", text(answer.prediction)),
    field("Grader's reason", text(answer.grader_reason)),
    text(answer.thinking) && folded("Thinking", passage(text(answer.thinking), "well")),
    field(answer.messages ? "The user's final draft" : "Response", response, "well"),
    answer.messages && [element("h4", "", "Conversation"), ...conversation(answer)],
    answer.prompt && folded("Prompt", promptView(answer.prompt.map(text).join(""))),
    text(answer.memory) && folded("Memory afterwards", memoryView(text(answer.memory))),
  );
}

function measures(answer) {
  return [
    [answer.turns, "turns"],
    [answer.enforcements, "enforcements"],
    [answer.user_tokens, "user tokens"],
    [answer.dropped_turns || undefined, "turns dropped to fit the context"],
    [answer.prompt_tokens, "tokens in"],
    [answer.completion_tokens, "tokens out"],
    [answer.latency_s, "s"],
  ]
    .filter(([value]) => value !== undefined)
    .map(([value, unit]) => `${count(value)} ${value === 1 ? unit.replace(/\Bs\b/, "") : unit}`)
    .join(" · ");
}

function message(role, content, badges = [], extra = null) {
  const heading = element("small", "", role, badges);
  return element("div", role === "user" ? "message user" : "message", heading, passage(content), extra);
}

function conversation(answer) {
  let turn = -1;
  return answer.messages.map(([role, content]) => {
    if (role !== "user") return message(role, text(content));
    const hidden = answer.user_turns?.[++turn];
    const reward = answer.rewards?.find((each) => each.turn === turn);
    const badges = [hidden?.enforce_preferences && badge("enforces a preference", "warning"), rewardBadge(reward)];
    const thoughts = hidden && [field("Reasoning", hidden.reasoning), field("Draft", hidden.draft_answer)];
    return message(role, text(content), badges, thoughts && folded("Hidden from the agent", thoughts));
  });
}

function rewardBadge(reward) {
  if (!reward) return null;
  if (reward.reward === null) return badge("unlabelled");
  const kind = reward.reward > 0 ? "right" : reward.reward < 0 ? "wrong" : "";
  const node = badge(`${reward.label.replaceAll("_", " ")} ${reward.reward > 0 ? "+" : ""}${reward.reward}`, kind);
  node.title = `confidence ${reward.confidence}`;
  return node;
}

function promptView(prompt) {
  const turns = parsed(prompt);
  const isChat = Array.isArray(turns) && turns.length && turns.every((turn) => typeof turn?.content === "string");
  return isChat ? turns.map((turn) => message(String(turn.role), turn.content)) : passage(prompt, "well");
}

function memoryView(memory) {
  const value = parsed(memory) ?? memory;
  return passage(typeof value === "string" ? value : JSON.stringify(value, null, 2), "well");
}

// The controls

function picker(title, options, onChange) {
  const node = element("select", "", options.map(([value, label]) => new Option(label, value)));
  node.setAttribute("aria-label", title);
  node.onchange = () => onChange(node.value);
  byId("pickers").append(node);
  return node;
}

function addTagPickers() {
  const tags = new Map();
  for (const sample of samples) {
    for (const [name, value] of Object.entries(sample.tags)) {
      tags.set(name, (tags.get(name) ?? new Set()).add(value));
    }
  }
  for (const [name, values] of tags) {
    if (values.size < 2) continue;
    const sorted = [...values].sort(new Intl.Collator("en", { numeric: true }).compare);
    picker(name, [["", `Any ${name}`], ...sorted.map((value, at) => [at, value])], (at) => {
      if (at) view.tags.set(name, sorted[at]);
      else view.tags.delete(name);
      refresh();
    });
  }
}

addTagPickers();
if (series.length > 1) {
  const others = [["", "alone"], ...series.map((label, at) => [at, `beside ${label}`])];
  picker("Show", [...series.entries()], (at) => change({ first: Number(at) })).id = "first";
  picker("Beside", others, (at) => change({ second: at ? Number(at) : null })).id = "second";
}
byId("search").oninput = ({ target }) => {
  const literal = target.value.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  change({ pattern: literal ? new RegExp(`(${literal})`, "i") : null });
};
byId("list").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  select(view.position + step, true);
};
for (const link of document.querySelectorAll("[data-filter]")) {
  const { filter, first, second } = link.dataset;
  link.onclick = () => change({ filter, first: Number(first), second: Number(second) });
}
change({});
