"""Models behind another server's OpenAI-compatible API. The HTTP client is imported by the first load of one."""
