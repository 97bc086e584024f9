"""The frozen types that the layers share."""
