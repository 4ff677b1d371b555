name: lanegcn
