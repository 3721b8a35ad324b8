"""The login page: plain HTML in the page's own theme, since Gradio's scripts would need a login themselves."""

from html import escape
from string import Template

from ui.kit.assets import read_assets


def login_page(query: str, user: str, problem: str) -> str:
    """`query` is that of the link which the visitor followed."""
    return Template(read_assets("static/login.html")).substitute(
        style=read_assets("kit/static/components.css", "static/login.css"),
        logo=read_assets("static/logo.svg"),
        query=escape(query),
        user=escape(user),
        problem=f'<p class="problem" role="alert">{escape(problem)}</p>' if problem else "",
        focus_user="" if user else "autofocus",
        focus_password="autofocus" if user else "",
    )
