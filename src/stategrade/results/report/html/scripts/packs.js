// Unpack a task's attempts when one is opened. They are stored compressed at the end of the file (see transcripts.py).
const wholeFileRead = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));

async function unpack(position) {
  await wholeFileRead;
  const holder = document.getElementById(`pack-${position}`);
  if (!holder) return null;
  const bytes = Uint8Array.from(atob(holder.textContent), (character) => character.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

// Return an attempt's steps, with each call's number and whether it is the one to blame.
function stepsOf(pack, number) {
  const attempt = pack.attempts[number];
  let calls = 0;
  return attempt.steps.map((position) => {
    const step = pack.steps[position];
    return "tool" in step ? { ...step, blamed: calls === attempt.blame, number: calls++ } : step;
  });
}
