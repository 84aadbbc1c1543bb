fixtures:
  manners: {type: cloakroom_fixtures.Manners}
