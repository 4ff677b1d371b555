name: argoverse
