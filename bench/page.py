"""The Chat tab in Chromium: a long reply beside the library's rate, and the time to open a long chat."""

import argparse
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median

from playwright.sync_api import Page, sync_playwright

from bench.contenders import STORY, Terrarium
from bench.isolation import Isolated
from bench.measures import Measure, in_turns
from bench.report import machine, print_table
from bench.serving import APP, MODEL, page_rate, running_app

_TOKENS, _TURNS = 2000, 200
_ENDLESS = {"temperature": 0, "presence_penalty": -1}  # a reward for repeating keeps the essay from ending
_REPLY = (
    "## Step {0}\n\nA **fern** spreads by spores, and needs *shade* and damp soil. Water it when the top is dry.\n\n"
    "1. Mist the fronds\n2. Turn the pot\n3. Cut off what is brown\n\n"
    "```python\ndef water(fern, days={0}):\n    # more in summer\n"
    "    return [fern.drink(day) for day in range(days)]\n```"
)
# Both are timed in the page, from an event of the visitor's or the first text until the result has been painted.
_UNTIL = """const until = async (selector) => {
  await new Promise((done) => {
    const observer = new MutationObserver(() => document.querySelector(selector) && done(observer.disconnect()));
    observer.observe(document.querySelector("#chat"), { subtree: true, childList: true, attributes: true });
  });
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() / 1000;
};"""
_STREAM = f"""async () => {{ {_UNTIL}
  document.querySelector('#chat [data-action="send"]').click();
  const first = await until(".reply .text > *");
  return (await until(".chat:not(.busy)")) - first;
}}"""
_OPEN = f"""async () => {{ {_UNTIL}
  const [start, drawn] = [performance.now() / 1000, until(".turn:nth-child({_TURNS}) .code .k")];
  document.querySelector('[data-id="long"] [data-action="open"]').click();
  return (await drawn) - start;
}}"""


def in_the_browser(rounds: int) -> Iterator[Measure]:
    with (
        running_app(APP) as (client, _, _),
        closing(Isolated(Terrarium, MODEL)) as library,
        sync_playwright() as playwright,
    ):
        browser, url = playwright.chromium.launch(executable_path=shutil.which("chromium")), str(client.base_url)

        def in_new_tab(script: str) -> float:
            with browser.new_context() as context:
                return _timed(context.new_page(), url, script)

        page_rate(client)
        rates = in_turns(
            rounds,
            {
                "library": lambda: library.call("chat_rate", _TOKENS, _ENDLESS),
                "server": lambda: page_rate(client, _TOKENS, _ENDLESS),
                "browser": lambda: (_TOKENS - 1) / in_new_tab(_STREAM),
            },
        )
        for name, side in (("from the page's server", "server"), ("in Chromium, on the same cores", "browser")):
            yield Measure(f"{_TOKENS:,} tokens {name}", rates[side], rates["library"], "the library", "tokens/s", 0.8)
        seconds = median(in_new_tab(_OPEN) for _ in range(rounds))
        yield Measure(f"opening a chat of {_TURNS} turns", seconds, 1, "the target", "s", 1, at_most=True)


def _timed(page: Page, url: str, script: str) -> float:
    reply = {"model": MODEL, "model_name": MODEL, "ending": "finished", "statistics": {"reply_tokens": 100}}
    turns = [{"message": f"And step {n}?", "reply": reply | {"text": _REPLY.format(n)}} for n in range(_TURNS)]
    chat = {"version": 2, "id": "long", "revision": "1", "updated": 0, "title": None, "setup": None, "turns": turns}
    page.add_init_script(f"localStorage['terrarium.chats.long'] = {json.dumps(json.dumps(chat))}")
    query = "&".join(f"{name}={value}" for name, value in {**_ENDLESS, "max_tokens": _TOKENS}.items())
    page.goto(f"{url}?{query}")
    page.get_by_label("Model card").get_by_text("Parameters").wait_for()
    page.get_by_label("Message", exact=True).fill(STORY[0]["content"])
    time.sleep(1)  # for the page's own start to end
    seconds = page.evaluate(script)
    if script is _STREAM and f"{_TOKENS:,} tokens" not in str(page.locator(".reply .statistics").text_content()):
        raise SystemExit(f"The reply ended before {_TOKENS:,} tokens.")
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    measures = in_the_browser(parser.parse_args().rounds)
    print(machine(), end="\n\n")
    print_table(["measure", "Terrarium", "reference", "ratio", "target", "met"], (each.cells() for each in measures))


if __name__ == "__main__":
    main()
