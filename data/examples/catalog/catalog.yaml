# Written by `routelab catalog convert`, which replaces any edit. To change a row, put it in the
# config's own model_catalog. Prices are USD per million tokens; a missing field is unknown.
model_catalog:
  - {"provider": "broker", "model": "zenith/z-1", "input_cost_per_mtok": 0.6, "output_cost_per_mtok": 2.4, "metadata": {"reasoning": true}}
  - {"provider": "community", "model": "open-8b", "input_cost_per_mtok": 0.05, "output_cost_per_mtok": 0.1, "input_modalities": ["text"], "max_input_tokens": 32768, "max_output_tokens": 4096, "metadata": {"open_weights": true, "tool_calling": true}}
  - {"provider": "direct", "model": "acme-large", "input_cost_per_mtok": 3, "output_cost_per_mtok": 15, "cache_read_cost_per_mtok": 0.3, "latency_ms_p50": 900, "input_modalities": ["text", "image", "file"], "max_input_tokens": 200000, "max_output_tokens": 32000, "metadata": {"function_calling": true}}
  - {"provider": "direct", "model": "acme-small", "input_cost_per_mtok": 0.25, "output_cost_per_mtok": 1.25, "latency_ms_p50": 350, "max_input_tokens": 128000}
  - {"provider": "proxy", "model": "acme/acme-large", "input_cost_per_mtok": 3, "output_cost_per_mtok": 15, "cache_read_cost_per_mtok": 0.3, "input_modalities": ["text", "image", "file"], "max_input_tokens": 200000, "max_output_tokens": 32000, "metadata": {"function_calling": true}}
  - {"provider": "proxy", "model": "acme/acme-small", "input_cost_per_mtok": 0.25, "output_cost_per_mtok": 1.25, "max_input_tokens": 128000}
