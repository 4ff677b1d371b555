name: nuplan
