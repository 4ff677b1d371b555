name: interaction
