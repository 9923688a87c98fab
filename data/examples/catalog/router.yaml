providers:
  direct:
    type: openai
    endpoint: https://acme.example/v1
    key: ${ACME_API_KEY}
    models: [acme-large, acme-small]
  proxy:
    type: openai
    endpoint: https://proxy.example/v1
    models: [acme/acme-large]
  broker:
    type: openai
    endpoint: https://broker.example/v1
    models: [zenith/z-1, "@preset/house-style"]
  community:
    type: openai
    endpoint: https://commons.example/v1
    models: [open-8b]

model_catalog_file: catalog.yaml

aliases:
  cheapest:
    type: group
    select: cheapest_input
    members:
      - {provider: direct, model: acme-small}
      - {provider: broker, model: zenith/z-1}
      - {provider: community, model: open-8b}

routers:
  - name: everything
    type: policy
    config:
      rules:
        - when: {}
          target: cheapest
