env:
  id: inventory.py:Inventory
