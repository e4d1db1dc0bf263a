// The page is a function of its address and of the server's documents. Any change draws it again, once a frame.

let draw = () => {};
let isDue = false;

export function drawWith(drawPage) {
  draw = drawPage;
  redraw();
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    draw();
  });
}

const remembered = new WeakMap();

/** The result of `compute`, which is kept with `owner` for as long as the `inputs` are the same. */
export function memo(owner, inputs, compute) {
  const last = remembered.get(owner);
  if (last?.inputs.length === inputs.length && inputs.every((each, at) => each === last.inputs[at])) {
    return last.result;
  }
  const result = compute();
  remembered.set(owner, { inputs, result });
  return result;
}
