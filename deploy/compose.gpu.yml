# Gives the learner's node one NVIDIA GPU. Ray finds it, and `learner.device: auto` uses it.
services:
  learner:
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
