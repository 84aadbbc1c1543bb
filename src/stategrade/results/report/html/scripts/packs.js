// Unpack a task's attempts, which are stored compressed at the end of the file (see packs.py).
const wholeFileRead = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));

async function unpack(position) {
  await wholeFileRead;
  const holder = document.getElementById(`pack-${position}`);
  if (!holder) return null;
  const characters = atob(holder.textContent);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

// Return an attempt's steps, with each call's number and what each step is blamed for.
function stepsOf(pack, attempt) {
  let calls = 0;
  return (attempt.steps ?? []).map((id, position) => {
    const step = pack.steps[id];
    return { ...step, id, blame: attempt.labels[position], number: "tool" in step && calls++ };
  });
}

// A net change that one call made is stored as its place among the steps.
function netChangesOf(pack, attempt) {
  const resolve = ([position, index]) => pack.steps[attempt.steps[position]].changes[index];
  return (attempt.changes ?? []).map((change) => (Array.isArray(change) ? resolve(change) : change));
}
