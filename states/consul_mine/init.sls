# Installs, configures and runs the agent. The settings are in pillar.example.
include:
  - .config
  - .package
  - .service
