# The shipped model for the mono polarization sensor. It is fine-tuned from the colour model:
# pass --start-from imx250myr.
extends: imx250myr
network: {camera: imx250mzr}
steps: 300
optimiser: {rate: 0.0003, warmup_steps: 20}
