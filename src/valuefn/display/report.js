"use strict";
// Searches the packed policy table, and shows one page of rows at a time.
(async () => {
  const PAGE = 25;
  const find = (id) => document.getElementById(id);

  async function unsqueeze(text) {
    const raw = atob(text), bytes = new Uint8Array(raw.length);
    for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  }

  async function unpack({ kind, cells, head }) {
    const Numbers = window[kind + "Array"], width = Numbers.BYTES_PER_ELEMENT;
    const planes = await unsqueeze(cells), size = planes.length / width;
    const bytes = new Uint8Array(planes.length);
    for (let plane = 0; plane < width; plane++)
      for (let row = 0; row < size; row++) bytes[row * width + plane] = planes[plane * size + row];
    const column = JSON.parse(new TextDecoder().decode(await unsqueeze(head)));
    return { ...column, cells: new Numbers(bytes.buffer) };
  }

  const columns = await Promise.all(JSON.parse(find("columns").textContent).map(unpack));
  const everything = Int32Array.from(columns[0].cells.keys());
  let matches = everything, page = 0;

  function text(column, row) {
    const cell = column.cells[row];
    if (column.texts) return column.texts[cell];
    if (!Number.isFinite(cell)) return Number.isNaN(cell) ? "unknown" : cell > 0 ? "inf" : "-inf";
    return String(Number(cell.toPrecision(column.isLabel ? 16 : 6)));
  }

  const COMPARISONS = {
    "=": (a, b) => a === b, "<": (a, b) => a < b, ">": (a, b) => a > b,
    "<=": (a, b) => a <= b, ">=": (a, b) => a >= b,
  };

  // Returns a test of a row. With no comparison, text need only contain what is wanted.
  function test(column, comparison, wanted) {
    const { cells, texts } = column, number = wanted === "" ? NaN : Number(wanted);
    const compare = COMPARISONS[comparison || "="];
    if (!texts) return (row) => compare(cells[row], number);
    column.lower ??= texts.map((each) => each.toLowerCase());
    const hits = column.lower.map((each) =>
      !comparison ? each.includes(wanted) : comparison === "=" ? each === wanted : compare(Number(each), number));
    return (row) => hits[cells[row]];
  }

  function term(words) {
    const [, name, comparison, wanted] = words.match(/^(.*?)\s*(<=|>=|=|<|>)\s*(.*)$/) || [];
    const named = columns.find((column) => column.name.toLowerCase() === name);
    if (named) return test(named, comparison, wanted);
    const tests = columns.filter((column) => column.isLabel).map((each) => test(each, "", words));
    return (row) => tests.some((passes) => passes(row));
  }

  function search() {
    const terms = find("search").value.toLowerCase().split(",").map((words) => words.trim());
    matches = terms.filter(Boolean).reduce((rows, words) => rows.filter(term(words)), everything);
    show(0);
  }

  function show(wanted) {
    page = wanted;
    const rows = matches.subarray(page * PAGE, (page + 1) * PAGE), body = document.querySelector("#policy tbody");
    body.replaceChildren();
    for (const row of rows) {
      const line = body.insertRow();
      for (const column of columns)
        Object.assign(line.insertCell(), { textContent: text(column, row), className: column.isLabel ? "" : "number" });
    }
    const [first, last, all] = [page * PAGE + 1, page * PAGE + rows.length, matches.length].map((n) => n.toLocaleString("en"));
    find("count").textContent = rows.length ? `Rows ${first} to ${last} of ${all}` : "No row matches.";
    find("back").disabled = page === 0;
    find("next").disabled = (page + 1) * PAGE >= matches.length;
  }

  find("search").addEventListener("input", search);
  find("back").addEventListener("click", () => show(page - 1));
  find("next").addEventListener("click", () => show(page + 1));
  find("search").disabled = false;
  search();
})();
