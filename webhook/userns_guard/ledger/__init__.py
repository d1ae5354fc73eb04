"""What admission has warned of and refused, kept in ConfigMaps so that it outlives the pods and the replicas."""
