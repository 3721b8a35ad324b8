// The browser's half of masthead.py.

const ASK_AGAIN_MS = 1000;
const masthead = element.querySelector(".masthead");

async function showAddress(place) {
  const { url, state } = (await server.public_address().catch(() => null)) ?? { state: "opening" };
  if (state === "opening") {
    place.replaceChildren(textElement("span", "one-line", "Opening the public link…"));
    setTimeout(showAddress, ASK_AGAIN_MS, place);
  } else if (url) {
    const link = textElement("a", "one-line", url.split("://")[1]);
    Object.assign(link, { href: url, target: "_blank", title: url });
    const copy = parseElement(iconButton("copy", "Copy the public address"));
    copy.addEventListener("click", () => copyText(url, copy));
    place.replaceChildren(link, copy);
    document.documentElement.dataset.publicAddress = url;
    dispatchEvent(new Event("address-changed"));
  } else {
    place.replaceChildren(textElement("span", "one-line", "No public link"));
    place.title = "The link could not be opened, or has closed. The server's terminal says why.";
  }
}

if (props.has_address) {
  const place = parseElement('<div class="public-address card" role="group" aria-label="Public address"></div>');
  masthead.querySelector(".tagline").replaceWith(place);
  showAddress(place);
}
if (props.has_login) {
  const button = iconButton("leave", "Log out", { showLabel: true });
  const form = parseElement(`<form method="post" action="logout" title="Log out">${button}</form>`);
  form.firstChild.type = "submit";
  masthead.append(form);
}
