"""The port: one request pipeline in front of the page and the API, the login, the share link and the launch."""
