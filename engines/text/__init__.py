"""Between text and ids: tokenizers, chat formats and the text of a reply as it streams."""
