"""PyTorch programs through torch.export and TVM's importer. Only a worker imports these modules."""
