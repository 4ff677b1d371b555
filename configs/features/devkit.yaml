name: devkit
