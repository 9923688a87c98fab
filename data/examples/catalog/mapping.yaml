# routelab catalog convert --mapping mapping.yaml --config router.yaml --out catalog.yaml --strict
#
# The two price lists beside this file have the real formats, with invented models and prices.
sources:
  - litellm-prices.json # The first source serves each provider that names none.
  - {path: models-dev-api.json, kind: modelsdev-api}

providers:
  direct:
    litellm_provider: acme
    latency_ms_p50: 900
  proxy:
    litellm_provider: acme
    namespace: acme/ # acme-large becomes acme/acme-large.
  broker:
    litellm_provider: broker
    key_prefix: broker/ # broker/zenith/z-1 becomes zenith/z-1.
  community:
    source: models-dev-api.json
    models_dev_provider: commons

latency_ms_p50:
  direct/acme-small: 350

manual: # Declared models that no price list will ever have.
  - "@preset/house-style"
