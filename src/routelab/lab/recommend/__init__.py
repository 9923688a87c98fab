"""One recommended config, chosen from what is stored, with its bill."""
