// Fetches the leaderboard each time that it comes into view. The server has escaped the HTML.

const UNREACHABLE = `<p class="problem" role="alert">The server did not answer. Open the leaderboard again.</p>`;

const root = element.querySelector(".view");
root.innerHTML = `<section class="leaderboard card" aria-label="Ratings">
  <div class="working">Counting votes…</div></section>`;

new IntersectionObserver(async (changes) => {
  if (!changes.at(-1).isIntersecting) return;
  root.firstElementChild.innerHTML = (await server.standings(null).catch(() => null)) ?? UNREACHABLE;
}).observe(root);
