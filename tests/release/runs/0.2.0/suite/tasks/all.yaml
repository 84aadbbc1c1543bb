- id: free
  domain: rentals
  tags: [simple]
  request: I am Ana, and I would like locker 1.
  solution:
    - rent: {locker: 1, holder: Ana}
- id: taken
  domain: refusals
  request: I am Ana, and I would like locker 2.
  expect: []
