name: lanegcn_devkit
