"""Fine-tunes a pretrained network on your own pictures, and uses the result."""
