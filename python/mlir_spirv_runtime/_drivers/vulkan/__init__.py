"""The Vulkan driver."""
