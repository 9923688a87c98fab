"""OpenAI's Responses API, translated to and from chat completions, and through that to the rest."""
